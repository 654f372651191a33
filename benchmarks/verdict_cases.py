"""The work of the verdict trial: pairs of sides whose true relation is known."""

import functools
import json
import random
import statistics
from dataclasses import dataclass, field

import onnx

from benchmarks import true_ratio
from benchmarks.alternating import summary
from runner.models.onnx.architectures import squeezenet
from tests.support import graphs, planting
from tests.support.needs import minilm

WORKS = ("SqueezeNet", "small model", "command")
ARCHITECTURES = ("SqueezeNet", "Inception v2", "MiniLM")
LOOP = "awk 'BEGIN {{ for (i = 0; i < {}; i++) sum += i }}'"
PLANTED_SHARE = (0.05, 0.15)
chain = functools.partial(planting.chain, side=6)


@dataclass
class Case:
    base: object
    head: object
    flags: tuple = ()
    touched: list = field(default_factory=list)
    """The source nodes of head that were changed, the cause first."""


def equal(work, folder):
    if work == "command":
        return Case(LOOP.format(1_000_000), LOOP.format(1_000_000), ("--command",))
    model = squeezenet() if work == "SqueezeNet" else chain(100)
    return Case(*saved(folder, model, model))


def three_percent(work, folder):
    """103 parts for 100; or a wider layer in SqueezeNet."""
    if work == "command":
        return Case(LOOP.format(1_000_000), LOOP.format(1_030_000), ("--command",))
    if work == "small model":
        return Case(*saved(folder, chain(100), chain(103)), touched=["conv100", "conv101", "conv102"])
    return widened(channels_for_three_percent(folder), folder)


def widened(channels, folder):
    head, name, reader = squeezenet(), "fire8/expand3x3", "fire9/squeeze"
    planting.widen_conv(head, name, [], 256 + channels)
    planting.resize(head, f"{reader}.weight", 1, 512 + channels)
    return Case(*saved(folder, squeezenet(), head), touched=[name, "fire8/concat", reader])


@functools.cache
def channels_for_three_percent(folder):
    """By the clock, since what a share of the MACs costs depends on the processor. Kernels work on blocks of 16."""

    def ratios(channels):
        case = widened(channels, folder)
        return true_ratio.ratios(case.base, case.head)

    saved_as = folder / "channels.json"  # A trial that goes on must keep its slowdown.
    if not saved_as.exists():
        block = (statistics.median(ratios(16 * 16)) - 1) / 16
        channels = 16 * round(0.03 / block)
        saved_as.write_text(json.dumps([channels, summary(ratios(channels))]))
    channels, ratio = json.loads(saved_as.read_text())
    print(f"SqueezeNet with {channels} more channels, in a bare loop: {ratio}", flush=True)
    return channels


def planted(architecture, seed, folder):
    """One random layer is enlarged, widened or new. In half of the cases every node is renamed too."""
    chance, base, head = random.Random(seed), original(architecture), onnx.ModelProto()
    head.CopyFrom(base)
    if architecture == "MiniLM":
        touched = planting.widen_feed_forward(head, chance.randrange(6), chance.randrange(2304, 3073, 64))
    else:
        touched = chance.choice(conv_changes(base))(head)
    if chance.random() < 0.5:
        names = planting.renumber(head)
        touched = [names[name] for name in touched]
    flags = ("--shape", "sequence_length=32") if architecture == "MiniLM" else ()
    return Case(*saved(folder, base, head), flags, touched)


def conv_changes(model):
    convs = planting.conv_macs(model)
    total, changes = sum(macs for macs, _, _ in convs.values()), []
    for name, (macs, size, inserted) in convs.items():
        options = [(macs * ((size + 2) ** 2 / size**2 - 1), functools.partial(planting.enlarge_kernel, name=name))]
        options += [(inserted * k * k, functools.partial(planting.insert_conv, before=name, size=k)) for k in (1, 3)]
        changes += [change for more, change in options if PLANTED_SHARE[0] <= more / total <= PLANTED_SHARE[1]]
    return changes


@functools.cache
def original(architecture):
    if architecture == "MiniLM":
        return onnx.load(minilm())
    return squeezenet() if architecture == "SqueezeNet" else graphs.with_random_weights("inception_v2")


def saved(folder, base, head):
    for name, model in (("base", base), ("head", head)):
        onnx.save(model, folder / f"{name}.onnx")
    return folder / "base.onnx", folder / "head.onnx"
