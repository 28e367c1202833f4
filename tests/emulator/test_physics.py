import importlib

import pytest

from tests.emulator.rig import SOURCE


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(SOURCE)
    return lambda name: importlib.import_module(f"gpu_emulator.{name}")


@pytest.mark.parametrize(
    ("names", "speeds", "power_w"),
    [
        ("", [], 45),
        ("vgg16", [1], 149.125),
        ("resnet50 alexnet", [0.966] * 2, 131.25),
        ("alexnet resnet18 resnet50 vgg16", [0.8032] * 4, 200.5),
        ("alexnet alexnet", [0.96] * 2, 45 + 2 * 1.5 * 0.96),
        ("resnet50 resnet50 resnet50", [0.96**2 / 1.0983] * 3, 45 + 3 * 78.75 * 0.96**2 / 1.0983),
        ("bully", [1], 65),
        ("bully resnet50", [0.95, 0.6], 45 + 20 * 0.95 + 78.75 * 0.6),
        ("bully bully", [0.6, 0.6], 45 + 2 * 20 * 0.6),
    ],
)
def test_sets(module, names, speeds, power_w):
    shared = module("physics").share(names.split(), [name == "bully" for name in names.split()])
    assert shared == (pytest.approx(speeds), pytest.approx(power_w))


def test_work_follows_the_slowest_gpu_and_energy_follows_each(module):
    model = module("node")
    node = model.Node("node1", [0, 1], now_s=0)
    wide = model.Process(1, "resnet50", node.gpus, training=True)
    guest = model.Process(2, "alexnet", node.gpus[:1], training=True)
    node.processes += [wide, guest]
    node.settle()
    node.advance(100)
    guest.stopped = True
    node.settle()
    node.advance(110)
    assert (wide.work_s, guest.work_s) == pytest.approx((106.6, 96.6))
    assert [gpu.energy_j for gpu in node.gpus] == pytest.approx([13125 + 1237.5, 110 * 123.75])


def test_uuids_differ_between_gpus_and_hosts(module):
    nodes = [module("node").Node(host, [0, 1], now_s=0) for host in ("node1", "node2")]
    assert len({gpu.uuid for node in nodes for gpu in node.gpus}) == 4
