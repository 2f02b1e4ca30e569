import pytest

from gpuscaler.deploy import rbac

pytestmark = pytest.mark.xdist_group("cdk")


def test_reconcile_takes_messages_without_delay_and_can_return_some(stack):
    (source,) = stack.all("AWS::Lambda::EventSourceMapping").values()

    assert source["EventSourceArn"] == stack.queue_arn
    assert stack[source["FunctionName"]] == stack.function("reconcile")
    assert not source.get("MaximumBatchingWindowInSeconds")
    assert source["FunctionResponseTypes"] == ["ReportBatchItemFailures"]


def test_concurrency_is_limited_without_a_reservation_that_a_new_account_would_refuse(stack):
    (source,) = stack.all("AWS::Lambda::EventSourceMapping").values()

    assert source["ScalingConfig"] == {"MaximumConcurrency": 2}
    assert not any("ReservedConcurrentExecutions" in each for each in stack.all("AWS::Lambda::Function").values())


def test_a_message_stays_hidden_while_a_reconcile_may_hold_it(stack):
    assert stack[stack.queue_url]["VisibilityTimeout"] >= 6 * stack.function("reconcile")["Timeout"]


def test_a_message_returned_every_four_seconds_expires_before_it_is_dead_lettered(stack):
    queue = stack[stack.queue_url]

    assert queue["RedrivePolicy"]["deadLetterTargetArn"] == stack.dead_letter_arn
    assert queue["MessageRetentionPeriod"] / 4 < queue["RedrivePolicy"]["maxReceiveCount"]


def test_each_watch_lasts_until_the_next_has_begun(stack):
    watch = stack.function("watch")
    (permission,) = stack.all("AWS::Lambda::Permission").values()
    rule = stack[permission["SourceArn"]]

    assert stack[permission["FunctionName"]] == stack[rule["Targets"][0]["Arn"]] == watch
    assert rule["ScheduleExpression"] == "rate(5 minutes)"
    assert watch["Timeout"] - 10 >= 5 * 60 + 30


@pytest.mark.parametrize("function", ["reconcile", "watch"])
def test_a_function_is_told_its_queues(stack, function):
    environment = stack.function(function)["Environment"]["Variables"]

    assert environment["GPUSCALER_QUEUE_URL"] == stack.queue_url
    assert environment["GPUSCALER_DEAD_LETTER_URL"] == stack.dead_letter_url


def test_queues_are_encrypted_and_refuse_plain_http(stack):
    for url in stack.queue_url, stack.dead_letter_url:
        (policy,) = (each for each in stack.all("AWS::SQS::QueuePolicy").values() if each["Queues"] == [url])
        (denial,) = (each for each in policy["PolicyDocument"]["Statement"] if each["Effect"] == "Deny")

        assert stack[url]["SqsManagedSseEnabled"]
        assert (denial["Action"], denial["Condition"]) == ("sqs:*", {"Bool": {"aws:SecureTransport": "false"}})


def test_a_dead_letter_outlasts_a_holiday(stack):
    assert stack[stack.dead_letter_url]["MessageRetentionPeriod"] == 14 * 24 * 3600


@pytest.mark.parametrize("function", ["reconcile", "watch"])
def test_the_outputs_name_a_functions_role_and_its_logs_which_expire(stack, private, function):
    for each, days in (stack, 30), (private, 90):
        logs = each.function(function)["LoggingConfig"]["LogGroup"]

        assert each.outputs[f"{function.title()}RoleArn"] == each.function(function)["Role"]
        assert each.outputs[f"{function.title()}Logs"] == logs
        assert each[logs]["RetentionInDays"] == days


def test_each_stack_has_its_rbac_manifest_beside_its_template(stacks):
    for each in stacks.values():
        assert (each.outdir / f"{each.artifact.stack_name}.rbac.yaml").read_text() == rbac.manifest(each.settings)


def test_a_stack_goes_to_the_region_in_its_settings(stack, private):
    assert private.artifact.environment.region == "eu-west-1"
    assert stack.artifact.environment.region == "unknown-region"


def test_a_pool_in_the_settings_becomes_a_group_of_that_cluster(private):
    (group,) = private.all("AWS::AutoScaling::AutoScalingGroup").values()

    assert {tag["Key"]: tag["Value"] for tag in group["Tags"]}["gpuscaler:cluster"] == "ml_private"


def test_no_two_stacks_give_anything_the_same_name(stacks):
    keys = "AlarmName", "DashboardName", "QueueName", "TopicName", "RoleName", "LogGroupName", "Name"
    names = [
        (resource["Type"], str(resource["Properties"][key]))
        for each in stacks.values()
        for resource in each.artifact.template["Resources"].values()
        for key in keys
        if key in resource.get("Properties", {})
    ]

    assert names
    assert len(set(names)) == len(names)
