# The output of aws autoscaling describe-auto-scaling-groups and ec2 describe-launch-template-versions, trimmed.
AutoScalingGroups:
- AutoScalingGroupName: t4-spot
  LaunchTemplate: {LaunchTemplateName: t4-spot, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 1
  AvailabilityZones: [us-east-1a]
  Instances:
  - {InstanceId: i-0000000000000000a}
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
---
LaunchTemplateVersions:
- LaunchTemplateName: t4-spot
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g4dn.xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
    InstanceMarketOptions: {MarketType: spot}
