# The output of aws autoscaling describe-auto-scaling-groups and ec2 describe-launch-template-versions, trimmed.
AutoScalingGroups:
- AutoScalingGroupName: large
  LaunchTemplate: {LaunchTemplateName: large, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 1
  AvailabilityZones: [us-east-1a]
  Instances:
  - {InstanceId: i-00000000000000001}
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
- AutoScalingGroupName: small
  LaunchTemplate: {LaunchTemplateName: small, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
---
LaunchTemplateVersions:
- LaunchTemplateName: large
  VersionNumber: 1
  LaunchTemplateData: {InstanceType: g5.48xlarge, ImageId: ami-0123456789abcdef0}
- LaunchTemplateName: small
  VersionNumber: 1
  LaunchTemplateData: {InstanceType: g5.xlarge, ImageId: ami-0123456789abcdef0}
