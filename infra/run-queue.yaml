Description: A queue of EC2's warnings, for gpuscaler run --queue
Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 3600
      SqsManagedSseEnabled: true
  Rule:
    Type: AWS::Events::Rule
    Properties:
      Targets: [{Id: Queue, Arn: {"Fn::GetAtt": [Queue, Arn]}}]
      EventPattern:
        $or:
          - source: [aws.autoscaling]
            detail-type:
              - EC2 Instance Launch Successful
              - EC2 Instance Launch Unsuccessful
              - EC2 Instance Terminate Successful
              - EC2 Instance Terminate Unsuccessful
          - source: [aws.ec2]
            detail-type:
              - EC2 Spot Instance Interruption Warning
              - EC2 Capacity Reservation Instance Interruption Warning
              - EC2 Instance Rebalance Recommendation
          - source: [aws.health]
            detail-type: [AWS Health Event]
            detail: {service: [EC2], eventTypeCategory: [scheduledChange]}
  Policy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [{Ref: Queue}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: {"Fn::GetAtt": [Queue, Arn]}
            Condition: {ArnEquals: {"aws:SourceArn": {"Fn::GetAtt": [Rule, Arn]}}}
Outputs:
  QueueUrl:
    Value: {Ref: Queue}
