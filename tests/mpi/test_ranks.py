"""Sharded programs under `mpiexec`, with two ranks and with three. The checks are in on_ranks/."""

import re

import pytest

import uop
from support import split_examples
from support.manuals import CHECKOUT
from support.mpi_jobs import ON_RANKS, output_of_job

ON_EITHER = [
    "a_rank_needs_memory_for_its_share_alone",
    "each_rank_holds_its_own_shard",
    "no_call_of_mpis_is_given_more_than_its_counts_hold",
    "a_disagreement_raises_on_every_rank_and_loses_nothing",
    "a_checkpoint_is_the_file_that_one_device_writes",
    "a_full_disk_fails_a_save_on_every_rank_and_keeps_the_old_file",
    "heat_spreads_as_on_one_device",
    "gpt2_decodes_as_on_one_device",
    "training_goes_on_as_on_one_device",
]
ON_TWO = [
    "ranks_share_the_disk_cache",
    "ranks_divide_the_cores",
    "an_empty_part_may_start_where_its_source_does",
    "a_sharded_draw_is_the_plain_one",
    "unseeded_draws_are_the_same_on_every_rank",
    "collectives_are_mpis_own_on_any_device",
    "only_the_first_rank_of_an_example_prints",
    "only_the_ranks_own_thread_reaches_the_others",
    "reductions_keep_nans_halves_and_wrapping",
    "gradients_are_reduced_in_buckets_while_the_backward_pass_runs",
]


def run_checks(ranks, folder, names, **variables):
    output = output_of_job(ranks, ON_RANKS / "checks.py", folder, *names, **variables)
    assert re.findall(r"passed: (\w+)", output) == names


def test_any_split_gives_one_devices_results_and_takes_up_anothers_checkpoint(tmp_path):
    checkpoint, pair = tmp_path / "run.safetensors", ["cpu:0", "cpu:1"]
    with uop.options(verify=False):  # Verifying turns off the disk cache, which all of them share.
        split_examples.write_expected(tmp_path)
        split_examples.check_heat(pair)
        split_examples.check_gpt2(pair, tmp_path)
        assert split_examples.check_training(pair, tmp_path, 2) == [1, 2]
        run_checks(2, tmp_path, ON_EITHER + ON_TWO, UOP_VERIFY="0")
        run_checks(3, tmp_path, ON_EITHER, UOP_VERIFY="0")
        assert split_examples.check_training(["cpu"], tmp_path, 6, checkpoint) == [5, 6]


@pytest.mark.parametrize(
    ("ranks", "seeds"),
    [
        (2, "0 10"),
        (3, "10 18"),
        pytest.param(2, "100 200", marks=pytest.mark.slow),
        pytest.param(3, "200 300", marks=pytest.mark.slow),
    ],
)
def test_random_programs_with_random_placements_agree_with_one_device(ranks, seeds, tmp_path):
    run_checks(ranks, tmp_path, ["random_programs_agree_with_one_device"], SEEDS=seeds)


@pytest.mark.slow
def test_the_real_gpt2_prints_the_same_text_once_when_it_is_split():
    prompt = ("The meaning of life is", "--tokens", 12)
    whole, split = (
        output_of_job(ranks, CHECKOUT / "examples" / script, *prompt).splitlines()[:-1]
        for ranks, script in [(1, "gpt2.py"), (2, "gpt2_split.py")]
    )
    assert split == whole and whole[0].startswith(prompt[0])
