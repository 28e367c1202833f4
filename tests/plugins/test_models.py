"""How job_submit.lua serves requests for a GPU type, now that each device has a type of its own."""

import pytest

from tests.plugins.test_job_submit import pytestmark, value

__all__ = ["pytestmark"]

SITE = """
eaco.models = { "a100", "h100-nvl", "v100" }
eaco.model_options = {
    a100 = { counted = true, feature = "only_a100" },
    v100 = { nodes = "old3,old04", partitions = "old,older" },
}"""
V100 = "tres_per_node = 'gres/gpu:v100:2'"
H100 = "tres_per_node = 'gres/gpu:h100-nvl:1'"


def fields_of(call, *names, before=""):
    shown = value(", ".join(f"job.{name}" for name in names), after=f"{SITE} {before} job = {call}")
    return [None if text == "nil" else text for text in shown.split("\t")]


@pytest.mark.parametrize(
    ("field", "asked", "mapped", "feature"),
    [
        ("tres_per_node", "gres/gpu:v100:2,gres/nic:1", "gres/gpu:2,gres/nic:1", "v100"),
        ("tres_per_node", "gres:gpu:v100", "gres:gpu", "v100"),
        ("tres_per_job", "gres/gpu:h100-nvl:8", "gres/gpu:8", "h100-nvl"),
        ("tres_per_task", "cpu=2,gres/gpu:a100=1", "cpu=2,gres/gpu=1,gres/model_a100=1", "only_a100"),
        ("tres_per_node", "gres/gpu:a100:2,gres/model_a100:0", "gres/gpu:2,gres/model_a100:2", "only_a100"),
        ("tres_per_node", "gres/gpu:2", "gres/gpu:2", None),
        ("tres_per_node", "gres/vgpu:v100:1", "gres/vgpu:v100:1", None),
        ("tres_per_node", "gres/gpu:v100s:1", "gres/gpu:v100s:1", None),
        ("tres_per_node", "gres/gpu:v100:1,gres/gpu:t4:1", "gres/gpu:v100:1,gres/gpu:t4:1", None),
    ],
)
def test_a_type_becomes_a_feature(field, asked, mapped, feature):
    assert fields_of(f"submit({{ {field} = '{asked}' }})", field, "features") == [mapped, feature]


@pytest.mark.parametrize(
    ("own", "expected"),
    [("a,b", "a,b&v100"), ("a|b", "(a|b)&v100"), ("[a|b]", "[a|b]&v100"), ("a*2", "[a*2]&v100")],
)
def test_the_constraint_and_the_preference_both_require_the_model(own, expected):
    call = f"submit({{ {V100}, features = '{own}', prefer = '{own}' }})"
    assert fields_of(call, "features", "prefer") == [expected, expected]


@pytest.mark.parametrize(
    ("where", "is_kept"),
    [
        ("req_nodes = 'old3'", True),
        ("req_nodes = 'old[04-05]'", True),
        ("partition = 'old,older'", True),
        ("req_nodes = 'old33'", False),
        ("partition = 'old,gpu'", False),
    ],
)
def test_a_job_for_nodes_with_two_types_keeps_its_type(where, is_kept):
    expected = ["gres/gpu:v100:2", None] if is_kept else ["gres/gpu:2", "v100"]
    assert fields_of(f"submit({{ {V100}, {where} }})", "tres_per_node", "features") == expected


@pytest.mark.parametrize(
    ("submitted", "change", "features", "prefer"),
    [
        (V100, "features = 'big'", "big&(v100)", None),
        (V100, "features = ''", "(v100)", None),
        (V100, "prefer = 'big'", "(v100)", "big&(v100)"),
        (V100, "comment = 'other'", None, None),
        (f"{V100}, features = 'a|b', prefer = 'c'", H100, "(a|b)&(h100-nvl)", "c&(h100-nvl)"),
        (f"{V100}, features = 'big'", "tres_per_node = 'gres/gpu:1'", "big", None),
        (V100, "tres_per_node = 'gres/gpu:1'", "only_a100|h100-nvl|v100", None),
        (V100, "tres_per_node = 'gres/gpu:1', features = ''", "", None),
        ("tres_per_node = '', tres_per_job = 'gres/gpu:v100:2'", "tres_per_node = 'gres/nic:1'", None, None),
        ("prefer = 'big'", V100, "(v100)", "big&(v100)"),
        ("features = 'v100'", "features = 'big'", "big", None),
        ("features = 'v100'", "tres_per_node = 'gres/gpu:4'", None, None),
    ],
)
@pytest.mark.parametrize("uid", ["OWNER", "0.0"])
def test_an_update_changes_the_model_only_if_it_says_so(submitted, change, features, prefer, uid):
    call = f"update({{ {change} }}, submit({{ {submitted} }}), {uid})"
    assert fields_of(call, "code", "features", "prefer") == ["0", features, prefer]


def test_a_model_and_a_preference_from_earlier_updates_are_kept():
    assert fields_of("update({ features = 'big' }, { features = 'a&(v100)' })", "features") == ["big&(v100)"]
    assert fields_of(f"update({{ {V100} }})", "prefer", before="update({ prefer = 'big' })") == ["big&(v100)"]


def test_each_task_of_an_array_gets_the_change_as_its_owner_gave_it():
    first = f"change = update({{ {H100} }}, {{ array_job_id = 7.0, features = 'a' }})"
    second = "update(change, { array_job_id = 7.0, job_id = 8.0, features = 'b&(v100)' })"
    assert fields_of(second, "tres_per_node", "features", before=first) == ["gres/gpu:1", "b&(h100-nvl)"]
    # Slurm 24.11 takes the gres out of the change once it has used it.
    assert fields_of(second, "features", before=f"{first} change.tres_per_node = nil") == [""]
