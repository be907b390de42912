"""A profile's table and its Chrome trace."""

import json
import time

import pytest

import uop
from support.manuals import read_page, run_code
from uop.runtime.profile import Profile, Record, Transfer, record_transfer


@pytest.fixture
def records():
    launches = [
        Record("short", "cpu", 0.001, 0, 4_000_000, "a", start=10.5),
        Record("long", "cpu", 0.002, 8_000_000, 2_000_000, "b", start=10.6),
        Record("long", "cpu", 0.006, 8_000_000, 2_000_000, "b", start=10.7),
        Record("long", "cpu", 0.001, 0, 0, "another kernel of that name", start=10.8),
    ]
    compiles = [Record("long", "cpu", 0.25, 0, 0, "b", start=10.0)]
    transfers = [Transfer("halo", "cpu", "cpu:1", 2**20, start, 0.0005) for start in (11, 12)]
    return Profile(launches, compiles, transfers)


def rows_of(table):
    return [" ".join(line.split()) for line in table.splitlines()]


def test_the_table_adds_up_each_kernel_and_each_route_longest_first(records):
    assert rows_of(str(records)) == [
        "kernel device calls time share each GFLOP/s GB/s",
        "long cpu 2 8.00 ms 80.0% 4.00 ms 2.0 0.5",
        "short cpu 1 1.00 ms 10.0% 1.00 ms - 4.0",
        "long cpu 1 1.00 ms 10.0% 1.00 ms - -",
        "",
        "transfer from to count size time GB/s",
        "halo cpu cpu:1 2 2.0 MiB 1.00 ms 2.1",
        "",
        "4 launches in 10.00 ms, 1 compile in 250.00 ms",
    ]


def test_kernels_beyond_the_last_row_are_summed(records):
    assert rows_of(records.table(rows=1))[2] == "2 more 2 2.00 ms 20.0% 1.00 ms - 2.0"
    with pytest.raises(ValueError, match="-1 rows"):
        records.table(rows=-1)


def test_the_trace_has_a_named_track_for_the_compiler_each_device_and_each_route(records, folder):
    records.export_chrome_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    bars = [(tracks[e["tid"]], round(e["ts"]), round(e["dur"])) for e in events if e["ph"] == "X"]
    assert bars == [
        ("compiler", 0, 250_000),
        ("cpu", 500_000, 1000),
        ("cpu", 600_000, 2000),
        ("cpu", 700_000, 6000),
        ("cpu", 800_000, 1000),
        ("cpu to cpu:1", 1_000_000, 500),
        ("cpu to cpu:1", 2_000_000, 500),
    ]


def test_the_manual_runs(folder, capsys):
    run_code(read_page("tools.md"), folder)
    assert "GFLOP/s" in capsys.readouterr().out and (folder / "trace.json").exists()


def test_an_empty_profile_has_a_table_and_a_trace(folder):
    Profile().export_chrome_trace(folder / "trace.json")
    assert json.loads((folder / "trace.json").read_text()) == {"traceEvents": []}
    assert str(Profile()) == "0 launches in 0.0 us, 0 compiles in 0.0 us"


def test_the_launches_of_one_plan_follow_one_another_within_the_block():
    before = time.perf_counter()
    with uop.profile() as records:
        (uop.arange(50_000.0).contiguous() * 2).contiguous().sum().realize()
    times = [t for record in records.launches for t in (record.start, record.start + record.time)]
    times = [round(t, 7) for t in (before, *times, time.perf_counter())]
    assert len(records.launches) > 1 and times == sorted(times)


def test_a_transfer_reaches_every_open_profile_and_no_closed_one():
    with uop.profile() as outer:
        with uop.profile() as inner:
            record_transfer("gather", "rank 1", "rank 0", 64, time.perf_counter())
        record_transfer("halo", "rank 0", "rank 1", 8, time.perf_counter())
    assert [transfer.kind for transfer in inner.transfers] == ["gather"]
    assert [transfer.bytes for transfer in outer.transfers] == [64, 8]
