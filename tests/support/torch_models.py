"""A user's PyTorch models, and their export with the default exporter. It runs in the Python that has PyTorch."""

import sys

import torch
from torch import nn


class BasicBlock(nn.Module):
    def __init__(self, given, width, stride=1, inner=None):
        super().__init__()
        self.conv1 = nn.Conv2d(given, inner or width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(inner or width)
        self.conv2 = nn.Conv2d(inner or width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(given, width, 1, stride, bias=False), nn.BatchNorm2d(width))

    def forward(self, x):
        y = self.conv1(x)
        y = torch.relu(self.bn1(y))
        y = self.conv2(y)
        y = self.bn2(y)
        return torch.relu(y + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        for number, width in enumerate((64, 128, 256, 512), start=1):
            first = BasicBlock(max(64, width // 2), width, 1 if number == 1 else 2)
            self.add_module(f"layer{number}", nn.Sequential(first, BasicBlock(width, width)))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = nn.functional.max_pool2d(torch.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


class Block(nn.Module):
    def __init__(self, inner=512):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(128), nn.LayerNorm(128)
        self.qkv, self.out = nn.Linear(128, 384), nn.Linear(128, 128)
        self.up, self.down = nn.Linear(128, inner), nn.Linear(inner, 128)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).chunk(3, -1)
        x = x + self.out(torch.softmax(q @ k.transpose(1, 2) / 11.3, -1) @ v)
        y = torch.relu(self.up(self.norm2(x)))
        return x + self.down(y)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block(), Block())

    def forward(self, x):
        return self.blocks(x)


def changed(blocks, change, new, wide):
    """The block at index 1 is the one that is inserted, removed or widened."""
    first, second, *rest = blocks
    middle = {"base": [second], "inserted": [new, second], "removed": [], "widened": [wide]}[change]
    return nn.Sequential(first, *middle, *rest)


def main(folder, resnet_weights):
    from safetensors.torch import load_file

    for change in ("base", "inserted", "removed", "widened"):
        torch.manual_seed(0)
        resnet, transformer = ResNet18(), Transformer()
        resnet.load_state_dict(load_file(resnet_weights))
        resnet.layer3 = changed(resnet.layer3, change, BasicBlock(256, 256), BasicBlock(256, 256, inner=768))
        transformer.blocks = changed(transformer.blocks, change, Block(), Block(2048))
        for name, model, shape in (("resnet", resnet, (1, 3, 224, 224)), ("transformer", transformer, (1, 64, 128))):
            torch.onnx.export(model.eval(), (torch.zeros(shape),), f"{folder}/{name}-{change}.onnx", verbose=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
