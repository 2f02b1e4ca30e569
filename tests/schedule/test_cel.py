import subprocess
import sys

import pytest

from gpuscaler.model.dra import Device
from gpuscaler.model.frozen import FrozenDict
from gpuscaler.schedule.cel import budget
from gpuscaler.schedule.cel import evaluate as cel
from gpuscaler.schedule.cel.evaluate import Outcome, evaluate, named_values, why_unusable
from tests.dra import ATTRIBUTE as A
from tests.dra import DRIVER, T4, DraWorld, at_least, claiming, request
from tests.dra import MEMORY as M

ERROR, UNKNOWN = "error", "unknown"
ROOT = "device.attributes['resource.kubernetes.io']"


def t4(unknown=(), **more):
    def named(values):
        return FrozenDict({key if "/" in key else f"{DRIVER}/{key}": value for key, value in values.items()})

    return Device(
        DRIVER,
        "gpu-0",
        named(T4 | {"uuid": "GPU-0", "resource.kubernetes.io/pcieRoot": "pci0"} | more),
        named({"cudaComputeCapability": "7.5.0", "driverVersion": "580.95.5"}),
        named({"memory": "15Gi"}),
        tuple(named(dict.fromkeys(unknown))),
    )


PREDICTED = t4(unknown=["uuid", "driverVersion", "addressingMode", "resource.kubernetes.io/pcieRoot"])


def answer(expression, device):
    assert why_unusable(expression) == ""
    outcome = evaluate(expression, device)
    assert outcome.matches or not outcome.is_unknown
    assert not (outcome.matches and outcome.error)
    return ERROR if outcome.error else UNKNOWN if outcome.is_unknown else outcome.matches


def cases(table):
    return [(expression, expected) for expected, expressions in table.items() for expression in expressions]


ON_A_REAL_DEVICE = {
    True: [
        f"device.driver == '{DRIVER}' && {A}.type == 'gpu'",
        "device.attributes[device.driver]['brand'] == 'Nvidia'",
        f"{A}.productName.lowerAscii().matches('^tesla [a-z][0-9]{{1,3}}$')",
        f"['^A', 'T4$'].exists(p, {A}.productName.matches(p))",
        f"{A}.productName.split(' ').map(w, w.upperAscii()).join('-').replace('-', '') == 'TESLAT4'",
        f"'%s/%d'.format([{A}.type, 1]) == 'gpu/1' && strings.quote('a').size() == 3",
        f"{A}.architecture in ['Turing', 'Hopper'] && {{'gpu': 1.5}}[{A}.type] > 1",
        f"{M} == quantity('15360Mi') && {M}.isGreaterThan(quantity('16G')) && {at_least('15Gi')}",
        f"{M}.add(1).sub(quantity('14Gi')).asInteger() == 1073741825",
        "quantity('1.5e3') == quantity('1500') && quantity('0.1n') == quantity('1n') && sign(quantity('-1m')) == -1",
        "quantity('500m').asApproximateFloat() == 0.5 && !quantity('500m').isInteger() && !isQuantity('1GB')",
        f"{A}.driverVersion.isLessThan(semver('580.100.0')) && {A}.driverVersion.patch() == 5",
        f"{A}.cudaComputeCapability == semver('v07.5', true) && {A}.cudaComputeCapability != '7.5.0'",
        "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('1.0.0-rc').isLessThan(semver('1.0.0'))",
        "semver('1.0.0+a') == semver('1.0.0+b') && !isSemver('1.0') && isSemver('1.0', true) && !isSemver('01.0.0')",
        f"cel.bind(g, {A}, g.type == 'gpu' && cel.bind(g, {{'type': 1}}, g.type == 1))",
        f"{A}.profile == '1g.5gb' || {A}.type == 'gpu'",
        f"{A}.?profile.orValue('none') == 'none' && {A}[?'type'].optMap(t, t + 's').value() == 'gpus'",
        f"[?{A}.?profile, 1] == [1] && {{?'a': {A}.?profile}} == {{}}",
        "device.attributes['other.io'].size() == 0 && device.capacity['other' + '.io'] == {}",
        "device.attributes.exists(d, has(device.attributes[d].pcieRoot))",
        f"{A}.exists(name, name.startsWith('cuda')) && '{DRIVER}' in device.capacity",
        "(1 == 1) == (device.driver == device.driver)",
    ],
    False: [
        at_least("15361Mi"),
        f"{A}.cudaComputeCapability.major() >= 8",
        f"{A}.profile == '1g.5gb' && {A}.type == 'mig'",
        f"has({A}.profile) || 'profile' in {A} || has(device.attributes['other.io'].model)",
        "'other.io' in device.attributes",
        f"{A}.productName == 4",
        f"{A}.uuid.matches('^GPU-[0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}$')",
        f"{A}.uuid in {[f'GPU-{number:036}' for number in range(200)]}",
    ],
    ERROR: [
        f"{A}.profile == '1g.5gb'",
        "device.attributes['other.io'].model == 'x'",
        f"{A}.cudaComputeCapability == '7.5.0'",
        f"{A}.driverVersion > semver('1.0.0')",
        f"{A}.driverVersion.isLessThan(semver('8.0'))",
        f"{A}.driverVersion.isLessThan({M})",
        f"{M}.isLessThan(quantity('16GB'))",
        "quantity('1e30').asInteger() > 0",
        f"{A}.productName > 4",
        f"{A}.productName.matches('(')",
        f"{A}.productName",
        f"{A}.?type",
        "device",
    ],
}
BEFORE_A_LAUNCH = {
    UNKNOWN: [
        f"{A}.uuid == 'GPU-0'",
        f"{A}.uuid != 'GPU-0'",
        f"{A}.type == 'gpu' && {A}.driverVersion.major() < 500",
        f"!has({A}.addressingMode)",
        f"'uuid' in {A}",
        f"{A}.?addressingMode.orValue('') == 'HMM'",
        f"cel.bind(d, device, cel.bind(g, d.attributes['{DRIVER}'], g[?'uu' + 'id'].hasValue()))",
        f"[{A}].exists(g, !has(g.uuid))",
        f"{A}.exists(name, {A}[name] == 'GPU-1')",
        f"{ROOT}.pcieRoot == 'pci1'",
        "!('resource.kubernetes.io' in device.attributes)",
        f"{A}.profile == 'x' || {A}.uuid == 'x'",
    ],
    True: [
        f"true || {A}.uuid == 'x'",
        f"{A}.uuid == 'x' || {A}.type == 'gpu'",
        f"['uuid', 'type'].exists(name, {A}[name] == 'gpu')",
        f"'{DRIVER}' in device.attributes",
    ],
    False: [
        f"{A}.type == 'mig' && {A}.driverVersion.major() > 500",
        f"has({A}.uuid) && {A}.type == 'mig'",
        f"cel.bind(g, {A}, g.uuid == 'x' && g.type == 'mig')",
        f"device.attributes[?'{DRIVER}'].?type.orValue('') == 'mig'",
        f"{A}.type == 'uuid'",
    ],
    ERROR: [f"{A}.profile == 'uuid'"],
}


@pytest.mark.parametrize(("expression", "expected"), cases(ON_A_REAL_DEVICE))
def test_a_selector_answers_as_in_kubernetes(expression, expected):
    assert answer(expression, t4()) == expected


@pytest.mark.parametrize(("expression", "expected"), cases(BEFORE_A_LAUNCH))
def test_an_answer_is_unknown_when_it_rests_on_an_unknown_attribute(expression, expected):
    assert answer(expression, t4()) != UNKNOWN
    assert answer(expression, PREDICTED) == expected


def nested(template, depth, innermost):
    for _ in range(depth):
        innermost = template.replace("...", innermost)
    return innermost


UNUSABLE = {
    "the function sum": ["[1].sum() == 1"],
    "the function find": [f"{A}.type.find('g') == 'g'"],
    "the function sets.contains": ["sets.contains([1], [1])"],
    "device.name": ["device.name == 'gpu-0'"],
    "does not compile": ["", "1 +\n\x1b[2J", "'\ud800'", "(" * 5000 + ")" * 5000, "1" + "+1" * 5000],
    "10,240 characters": ["true" + " " * 10_240],
    "1,000 terms": ["[" + "[]," * 3000 + "1] == []"],
    "optMap": ["optional.of(1)" + ".optMap(x, x)" * 28],
    "write the pattern as a literal": ["'a'.matches('a{10' + '00}')"],
    "5 levels": ["cel.bind(s, 1, " + nested("cel.bind(s, {s: s}, ...)", 24, "s == s") + ")"],
    "steps": [
        nested("[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, ...)", 7, "true"),
        "cel.bind(s, 'aaaaaaaa', " + nested("cel.bind(s, s + s + s + s, ...)", 12, "s == ''") + ")",
        "cel.bind(s, [1], " + nested("cel.bind(s, s + s + s + s, ...)", 12, "s == s") + ")",
        "device.driver" + ".replace('', device.driver)" * 6 + " == ''",
        "device.driver" + ".split('').join(device.driver)" * 6 + " == ''",
        "['aaaaaaaa']" + ".map(s, s + s + s + s)" * 12 + " == []",
        r"'a'.matches('\\pL{300}')",
        "'a'.matches('((.{10}){10}.{90}){10}')",
    ],
}


@pytest.mark.parametrize(("expression", "cause"), cases(UNUSABLE), ids=lambda text: ascii(text[:40]))
def test_a_selector_that_is_not_evaluated_says_why_in_one_line(expression, cause):
    why = why_unusable(expression)

    assert cause in why
    assert why.isprintable()
    assert len(why) < 250
    assert evaluate(expression, t4()) == Outcome(False, error=f"the selector {why}")


def test_an_error_names_the_attribute_that_is_missing():
    assert evaluate(f"{A}.profile == 'x'", t4()).error == f"the device has no attribute {DRIVER}/profile"


def test_devices_that_differ_only_in_what_a_selector_cannot_read_cost_one_evaluation(monkeypatch):
    runs, run = [], cel.run
    monkeypatch.setattr(cel, "_SELECTORS", cel._Cache())
    monkeypatch.setattr(cel, "run", lambda program: runs.append(program) or run(program))
    devices = [t4(uuid=f"GPU-{number}") for number in range(50)]

    assert all(evaluate(f"cel.bind(g, {A}, g.type == 'gpu')", device).matches for device in devices)
    assert len(runs) == 1
    for reading in f"{A}.uuid == 'GPU-7'", f"{A}.exists(name, {A}[name] == 'GPU-7')":
        assert [device for device in devices if evaluate(reading, device).matches] == [devices[7]]
    assert [evaluate(f"{A}.id == 1", t4(id=value)).matches for value in (1, True)] == [True, False]


def test_the_cache_is_bounded_however_many_selectors_and_devices_there_are(monkeypatch):
    monkeypatch.setattr(cel, "_SELECTORS", cel._Cache())
    monkeypatch.setattr(cel._Cache, "MAX_BYTES", 50_000)

    for number in range(200):
        assert evaluate(f"{number} == 7", t4()).matches == (number == 7)
    assert len(cel._SELECTORS) < 25
    for number in range(200):
        evaluate(f"{A}.id == 7", t4(id=number))
    assert sum(len(selector.outcomes) for selector in cel._SELECTORS.values()) < 100


def test_a_namespace_pays_for_each_evaluation_and_spends_only_its_own_budget(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 50_000)
    steps = budget.SelectorBudget([t4(uuid=f"GPU-{number}") for number in range(200)])
    many, by_uuid = [at_least(f"{number}Gi") for number in range(20)], f"{A}.uuid == 'GPU-7'"

    assert steps.first_refused("a", many) in many[2:]
    assert steps.first_refused("a", many[:2] * 50) is None
    assert steps.first_refused("b", [many[-1], by_uuid]) == by_uuid


def test_only_the_pod_whose_selector_is_past_the_budget_is_blocked(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 20_000)
    long = " && ".join([at_least("1Gi")] * 10)

    plan = DraWorld().submit(claiming("a-0", request(long)), claiming("b-0", request(at_least("1Gi")))).plan()

    assert plan.launches == {"t4": 1}
    assert "the selectors of namespace ml cost more than their limit" in repr(plan)


def test_named_values_are_those_that_the_selector_reads():
    expression = (
        f"{at_least('40Gi')} && cel.bind(g, {A}, g.productName == 'brand' && has(g.profile) && g.driverVersion)"
    )

    assert named_values(expression, PREDICTED) == (
        "memory is 15Gi, productName is 'Tesla T4', it has no profile, driverVersion is not known before a launch"
    )


def test_the_library_is_not_imported_without_a_selector_and_its_absence_is_explained():
    script = """
import sys
import gpuscaler.handlers.reconcile
from gpuscaler.schedule.cel.evaluate import why_unusable
from tests.builders import World, group, pod
world = World(group("t4"))
world.submit(pod("asr", gpus=1))
assert world.plan().launches and "cel_expr_python" not in sys.modules
sys.modules["cel_expr_python"] = None
print(why_unusable("true"))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert "needs the package cel-expr-python" in result.stdout, result.stderr
