"""Damaged checkpoints give the right tensors or a typed error, as the format's library does."""

import json
import re
import resource

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import uop
from limits.mutations import capped, damaged_bytes, damaged_json, damaged_text, outcomes, rounds

ARRAYS = {
    "a": np.arange(6, dtype=np.float32).reshape(2, 3),
    "b\u00e9": np.array(7, np.int64),
    "empty": np.zeros((0, 3), np.float16),
    "c": np.array([1, 0, 1], np.uint8),
}


@pytest.fixture
def path(tmp_path):
    with uop.options(device="interp"):
        yield tmp_path / "model.safetensors"


def joined(header, data):
    text = header.encode(errors="surrogatepass")
    return len(text).to_bytes(8, "little") + text + data


def parts(whole):
    end = 8 + int.from_bytes(whole[:8], "little")
    return whole[8:end].decode(), whole[end:]


def contents(arrays):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in arrays.items()}


def by_uop(path):
    return contents({name: x.numpy() for name, x in uop.load(path).items()})


@rounds
def test_a_damaged_file_is_read_or_refused_as_the_library_does(path, rounds):
    whole = safetensors.numpy.save(ARRAYS, {"format": "np"})
    header, data = parts(whole)

    def attempt(rng):
        damaged = rng.choice(
            [
                damaged_bytes(whole, rng),
                joined(damaged_text(header, rng), data),
                joined(json.dumps(damaged_json(json.loads(header), rng)), data),
            ]
        )
        path.write_bytes(damaged)
        try:
            theirs = contents(safetensors.numpy.load(damaged))
        except (safetensors.SafetensorError, ValueError, KeyError):
            theirs = None
        try:
            ours = by_uop(path)
        except uop.FileFormatError as error:
            # The library lets the last of two names win, and does not look at the bytes of a bool.
            if theirs is not None and not re.search("twice|BOOL", str(error)):
                pytest.fail(f"only the library reads {damaged}")
            raise
        assert ours == theirs, damaged

    assert outcomes(600 * rounds, attempt, uop.FileFormatError) > 20


@pytest.mark.parametrize("name", ["", "__metadata__", "\udc80", "\U0001f600", '"\\\n\0'])
def test_any_name_is_written_so_that_the_library_reads_the_file(path, name):
    uop.save({name: uop.asarray(ARRAYS["a"])}, path)
    (theirs,) = safetensors.numpy.load_file(path).values()
    assert by_uop(path) == contents({name: theirs}) == contents({name: ARRAYS["a"]})


@rounds
def test_a_damaged_outline_gives_a_dict_or_is_refused(path, rounds):
    state = {"run": [uop.asarray(ARRAYS["a"]), (1, None)], 3: {"b": ARRAYS["c"], "lr": 0.5}}
    uop.save(state, path)
    text, data = parts(path.read_bytes())
    header = json.loads(text)
    outline = header["__metadata__"]["uop_outline"]

    def attempt(rng):
        header["__metadata__"]["uop_outline"] = rng.choice(
            [damaged_text(outline, rng), json.dumps(damaged_json(json.loads(outline), rng))]
        )
        path.write_bytes(joined(json.dumps(header), data))
        assert isinstance(uop.load(path), dict)

    assert outcomes(300 * rounds, attempt, uop.FileFormatError) > 20


def test_one_long_key_cannot_multiply_the_work_of_a_file(path):
    outline = json.dumps({"dict": [["k" * 10**6, [[]] * 10**5]]})
    safetensors.numpy.save_file({}, path, {"uop_format_version": "2", "uop_outline": outline})
    with capped(), pytest.raises(uop.FileFormatError, match="keys of over 4096 characters"):
        uop.load(path)


def test_the_deepest_state_that_is_saved_is_loaded(path):
    state = []
    for _ in range(99):
        state = (state,)
    uop.save({"deep": state, "long" * 2000: 1}, path)
    assert uop.load(path) == {"deep": state, "long" * 2000: 1}
    with pytest.raises(ValueError, match="nests deeper than 100"):
        uop.save({"deep": [state]}, path)


def write_shards(folder, arrays):
    places = {name: f"{number}.safetensors" for number, name in enumerate(arrays)}
    for name, shard in places.items():
        safetensors.numpy.save_file({name: arrays[name]}, folder / shard)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": places}))
    return index


@rounds
def test_a_damaged_index_gives_the_right_tensors_or_is_refused(path, rounds):
    index = write_shards(path.parent, ARRAYS)
    text = index.read_text()

    def attempt(rng):
        choices = [damaged_text(text, rng), json.dumps(damaged_json(json.loads(text), rng))]
        index.write_bytes(
            rng.choice([*map(str.encode, choices), damaged_bytes(text.encode(), rng)])
        )
        assert by_uop(index).items() <= contents(ARRAYS).items()

    assert outcomes(300 * rounds, attempt, (uop.FileFormatError, FileNotFoundError)) > 20


def test_a_model_may_have_more_shards_than_a_process_has_open_files(path):
    arrays = {f"w{number}": np.array([number]) for number in range(300)}
    index, limits = write_shards(path.parent, arrays), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert by_uop(index) == contents(arrays)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
