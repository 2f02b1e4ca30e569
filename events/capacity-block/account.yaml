# The output of the AWS CLI, trimmed.
AutoScalingGroups:
- AutoScalingGroupName: h100-block
  LaunchTemplate: {LaunchTemplateName: h100-block, Version: '1'}
  MinSize: 0
  MaxSize: 10
  DesiredCapacity: 0
  AvailabilityZones: [us-east-1a]
  Instances: []
  Tags:
  - {Key: 'gpuscaler:cluster', Value: prod, PropagateAtLaunch: true}
  - {Key: 'gpuscaler:mode', Value: scale}
- AutoScalingGroupName: h100-paid
  LaunchTemplate: {LaunchTemplateName: h100-paid, Version: '1'}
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
- LaunchTemplateName: h100-block
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: p5.48xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
    InstanceMarketOptions: {MarketType: capacity-block}
    CapacityReservationSpecification:
      CapacityReservationTarget: {CapacityReservationId: cr-0123456789abcdef0}
- LaunchTemplateName: h100-paid
  VersionNumber: 1
  LaunchTemplateData:
    InstanceType: p5.48xlarge
    BlockDeviceMappings:
    - DeviceName: /dev/xvda
      Ebs: {VolumeSize: 100}
---
CapacityReservations:
- CapacityReservationId: cr-0123456789abcdef0
  ReservationType: capacity-block
  InstanceType: p5.48xlarge
  AvailabilityZone: us-east-1a
  State: scheduled
  StartDate: '2026-12-01T12:10:00+00:00'
  EndDate: '2026-12-01T13:30:00+00:00'
  TotalInstanceCount: 2
  AvailableInstanceCount: 0
