# The output of aws autoscaling describe-auto-scaling-groups and ec2 describe-launch-template-versions, trimmed.
AutoScalingGroups:
- AutoScalingGroupName: t4
  LaunchTemplate: {LaunchTemplateName: t4, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  Instances: []
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
- AutoScalingGroupName: l4
  LaunchTemplate: {LaunchTemplateName: l4, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  Instances: []
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
---
LaunchTemplateVersions:
- LaunchTemplateName: t4
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g4dn.xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
- LaunchTemplateName: l4
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g6.xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
