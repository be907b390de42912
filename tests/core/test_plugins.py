"""The registry, with plugins that are added at run time."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import uop
from uop.ir import Stage, UOp
from uop.plugins import Pass, hookimpl, lazy, registry
from uop.plugins.ordering import order_passes
from uop.settings import Options


def plugin(name="sample", **results):
    """An object whose hooks return the given results."""

    def returning(result):
        return hookimpl(lambda: result)

    return type(name, (), {hook: staticmethod(returning(r)) for hook, r in results.items()})


def step(name, stage=Stage.LOOPS, **keywords):
    return Pass(name, stage, lambda graph, context: graph, **keywords)


def names(passes):
    return [each.name for each in passes]


def two_abacuses(number):
    if number > 1:
        raise uop.DeviceError(f"there is no abacus {number}")
    return SimpleNamespace(base=None, name=f"abacus:{number}" if number else "abacus")


def test_the_order_of_passes_does_not_depend_on_their_arrival():
    passes = [
        step("a", after="d"),
        step("b"),
        step("d", after=("absent", "z")),
        step("c", before=("b", "absent")),
        step("z", Stage.TENSOR),
    ]
    for arrival in itertools.permutations(passes):
        assert names(order_passes(arrival)) == ["z", "c", "b", "d", "a"]


def test_a_cycle_of_passes_is_named():
    with pytest.raises(uop.PluginError, match="a before b before a"):
        order_passes([step("a", before="b"), step("b", before="a"), step("c")])


def test_a_pass_cannot_follow_a_later_stage():
    with pytest.raises(uop.PluginError, match=r"'late'.*'early'"):
        order_passes([step("early", Stage.TENSOR, after="late"), step("late")])


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (Options(), ["x3", "x2", "x1"]),
        (Options(optimize=False), ["x3", "x1"]),
        (Options(disabled_passes=("x3",)), ["x2", "x1"]),
    ],
)
def test_turning_a_pass_off_keeps_the_order_of_the_rest(chosen, expected):
    passes = [step("x1", after="x2"), step("x2", after="x3", optimization=True), step("x3")]
    with registry.plugged(plugin(uop_passes=[*passes, step("x4", Stage.KERNEL)])):
        found = names(registry.get_passes(Stage.LOOPS, chosen))
    assert [name for name in found if name.startswith("x")] == expected


@pytest.mark.parametrize(
    "results",
    [
        {"uop_devices": {"twin": two_abacuses}},
        {"uop_schedulers": {"twin": print}},
        {"uop_passes": [step("twin")]},
        {"uop_frontends": {"twin": "math"}},
        {"uop_commands": {"twin": len}},
    ],
)
def test_two_claims_to_a_name_are_an_error_that_names_both(results):
    with (
        registry.plugged(plugin("castor", **results)),
        pytest.raises(uop.PluginError, match=r"'twin'.*castor and pollux"),
        registry.plugged(plugin("pollux", **results)),
    ):
        pass


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"uop_device": {}}, "uop_device"),
        ({"uop_devices": ["cpu"]}, "must map names to callables"),
        ({"uop_frontends": {"name": print}}, "names of modules"),
        ({"uop_passes": ["unroll"]}, "must give Pass"),
        ({"uop_passes": [step(None)]}, "must give Pass"),
        ({"uop_passes": [step("a", after=None)]}, "must give Pass"),
        ({"uop_passes": [step("a"), step("a")]}, "two passes named 'a'"),
    ],
)
def test_a_malformed_plugin_is_refused(results, message):
    with pytest.raises(uop.PluginError, match=message), registry.plugged(plugin(**results)):
        pass


def test_a_device_is_one_object_under_every_spelling():
    with registry.plugged(plugin(uop_devices={"abacus": two_abacuses})):
        first = registry.get_device("abacus")
        assert registry.get_device("abacus:0") is first
        assert registry.get_device("abacus:1").name == "abacus:1"
        with registry.plugged(plugin("other")), uop.options(device="abacus:0"):
            assert registry.get_device(None) is first
        assert uop.devices()[:2] == ["abacus", "abacus:1"]
        with pytest.raises(uop.DeviceError, match="no abacus 2"):
            registry.get_device("abacus:2")
    with pytest.raises(uop.DeviceError, match="no device 'abacus'"):
        registry.get_device("abacus")


@pytest.mark.parametrize("name", ["", "cpu:", "cpu:-1", "cpu:0:0", "CPU", 0, ["cpu"]])
def test_a_malformed_device_name_is_refused(name):
    with pytest.raises(uop.DeviceError) as caught:
        registry.get_device(name)
    assert repr(name) in str(caught.value)


def test_a_device_whose_driver_is_absent_is_not_listed():
    with registry.plugged(plugin(uop_devices={"ghost": lazy("no_such_driver:Device")})):
        assert "ghost" not in uop.devices()
        with pytest.raises(uop.DeviceError, match=r"sample.*ghost.*no_such_driver"):
            registry.get_device("ghost")


def test_threads_that_race_get_the_same_device():
    made, start = [], threading.Barrier(8)

    def factory(number):
        made.append(number)
        threading.Event().wait(0.02)  # Lets the other threads arrive.
        return object()

    def ask(_):
        start.wait()
        return registry.get_device("slow")

    with registry.plugged(plugin(uop_devices={"slow": factory})), ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(ask, range(8)))) == 1
    assert made == [0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_a_device_opens_can_open_another():
    entered, release = threading.Event(), threading.Event()

    def stuck(number):
        entered.set()
        release.wait()

    with registry.plugged(plugin(uop_devices={"stuck": stuck, "abacus": two_abacuses})):
        opener = threading.Thread(target=registry.get_device, args=("stuck",))
        opener.start()
        entered.wait()
        child = os.fork()
        if child == 0:
            status = 1
            try:
                signal.alarm(60)
                status = int(registry.get_device("abacus").name != "abacus")
            finally:
                os._exit(status)
        release.set()
        opener.join()
    assert os.waitpid(child, 0)[1] == 0


def test_blocks_may_end_in_any_order():
    first = registry.plugged(plugin(uop_commands={"first": len}))
    first.__enter__()
    with registry.plugged(plugin(uop_commands={"second": len})):
        first.__exit__(None, None, None)
        assert registry.commands().keys() & {"first", "second"} == {"second"}
    assert not registry.commands().keys() & {"first", "second"}


def test_an_observer_takes_only_the_arguments_that_it_names():
    seen = []

    class Observer:
        @hookimpl
        def uop_after_pass(self, name, graph):
            seen.append((name, graph))

    graph = UOp.const(1, uop.int32)
    with registry.plugged(Observer()):
        registry.notify_after_pass("inside", Stage.LOOPS, graph)
    registry.notify_after_pass("outside", Stage.LOOPS, graph)
    assert seen == [("inside", graph)]


def test_a_frontend_adds_a_name_to_uop():
    with registry.plugged(plugin(uop_frontends={"factorial": "math"})):
        assert uop.factorial(4) == 24
        assert "factorial" in dir(uop)
    assert not hasattr(uop, "factorial")


def test_a_plugged_object_changes_the_fingerprint_while_it_is_there():
    before = registry.fingerprint()
    with registry.plugged(plugin(uop_passes=[step("extra")])):
        assert registry.fingerprint() != before
    assert registry.fingerprint() == before


def test_lazy_refuses_a_reference_with_no_attribute():
    with pytest.raises(uop.PluginError, match="'math'"):
        lazy("math")
