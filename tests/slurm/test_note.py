from dataclasses import fields

import pytest

from eaco_slurm.slurm.formats.note import Note, Step, find

NUMBERS = [item.name for item in fields(Note) if item.type is int]


@pytest.mark.parametrize("step", Step)
def test_every_key_is_read_as_it_was_written(step):
    numbers = {name: number for number, name in enumerate(NUMBERS, 1)} | {"nice": -5}
    note = Note(step, why="host_slack", was={"TresPerNode": "gres/gpu:2", "ReqNodeList": ""}, **numbers)
    comment = note.written_into("an admin's words")
    assert find(comment) == note
    assert Note().written_into(comment) == "an admin's words"


def test_a_note_of_an_earlier_release_is_read_and_written_as_before():
    comment = "eaco-note:step=pin&until_s=90&placed_ms=60000&boosted=1&nice=7&was.TresPerNode=gres/gpu:1"
    note = Note(Step.PIN, 90, placed_ms=60000, boosted=1, nice=7, was={"TresPerNode": "gres/gpu:1"})
    assert find(comment) == note
    assert note.written_into("") == comment
