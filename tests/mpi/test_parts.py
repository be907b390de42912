"""The parts of the plugin that need no second rank."""

import pytest

from support.manuals import read_page, run_code
from uop_mpi.cores import share_among
from uop_mpi.disagreement import explain


@pytest.mark.parametrize(
    ("masks", "cores"),
    [
        ([range(8)], [8]),
        ([range(8)] * 4, [2, 2, 2, 2]),
        ([range(4), range(4, 8)], [4, 4]),
        ([range(4), range(4), range(4, 8)], [2, 2, 4]),
        ([range(8), range(2)], [7, 1]),
    ],
)
def test_ranks_divide_the_cores_that_they_have_in_common(masks, cores):
    assert [share_among(mask, masks) * len(mask) for mask in masks] == pytest.approx(cores)


def test_a_disagreement_groups_the_ranks_and_shows_where_long_texts_differ():
    usual, odd = (("same " * 500 + word + " same" * 500, "a.py:3") for word in ("(4,)", "(5,)"))
    message = explain([usual, usual, usual, odd, usual])
    first, second = (line for line in message.splitlines() if line.startswith("  "))
    assert first.startswith("  ranks 0-2, 4, at a.py:3: ...") and "(4,)" in first
    assert second.startswith("  rank 3, at a.py:3: ...") and "(5,)" in second
    assert len(message) < 1000


def test_the_manuals_code_for_several_processes_runs_in_one(tmp_path, capsys):
    run_code(read_page("distributed.md").partition("## Several processes")[2], tmp_path)
    assert float(capsys.readouterr().out) == pytest.approx(0.5, abs=0.01)
