# The output of aws autoscaling describe-auto-scaling-groups and ec2 describe-launch-template-versions, trimmed.
AutoScalingGroups:
- AutoScalingGroupName: t4-a
  LaunchTemplate: {LaunchTemplateName: t4-a, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  Instances: []
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
- AutoScalingGroupName: t4-b
  LaunchTemplate: {LaunchTemplateName: t4-b, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  Instances: []
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
- AutoScalingGroupName: l4-a
  LaunchTemplate: {LaunchTemplateName: l4-a, Version: '1'}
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
- LaunchTemplateName: t4-a
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g4dn.xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
- LaunchTemplateName: t4-b
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g4dn.xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
- LaunchTemplateName: l4-a
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g6.xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
