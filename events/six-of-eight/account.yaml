# The output of the AWS CLI, trimmed.
AutoScalingGroups:
- AutoScalingGroupName: a10g-a
  LaunchTemplate: {LaunchTemplateName: a10g-a, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  Instances: []
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
- AutoScalingGroupName: a10g-b
  LaunchTemplate: {LaunchTemplateName: a10g-b, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1b]
  Instances: []
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
---
LaunchTemplateVersions:
- LaunchTemplateName: a10g-a
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g5.12xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
- LaunchTemplateName: a10g-b
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: g5.12xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
