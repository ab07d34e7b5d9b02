"""Write the PyTorch exports in this folder, with PyTorch's own outputs. Needs torch, onnx and onnxscript."""

import sys
from pathlib import Path

import numpy as np


def main(folder):
    import torch
    from torch import nn
    from torch.nn import functional as F

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(
                nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.PReLU(4)
            )
            self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, padding="same", dilation=2), nn.GELU())
            self.up = nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1, groups=2)
            self.gate = nn.Conv2d(4, 1, 1)
            self.head = nn.Sequential(nn.Conv2d(10, 4, 1), nn.Dropout2d(), nn.PixelShuffle(2))

        def forward(self, x):
            skip = self.down((x - torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)) / 0.2)
            low = self.middle(skip)
            up = self.up(low)
            rows, columns = skip.size(2) - up.size(2), skip.size(3) - up.size(3)
            up = F.pad(up, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
            wide = F.interpolate(low, size=skip.shape[2:], mode="bilinear", align_corners=True)
            y = self.head(torch.cat([skip * self.gate(wide).sigmoid(), up, wide], 1))
            return F.interpolate(y, scale_factor=0.5).squeeze(1).sigmoid()

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                *(
                    nn.Conv2d(1, 4, 3, 2),
                    nn.SiLU(),
                    nn.MaxPool2d(3, 2, ceil_mode=True),
                    nn.BatchNorm2d(4),
                    nn.Hardswish(),
                ),
                *(
                    nn.Conv2d(4, 4, 3, groups=4, padding=1),
                    nn.ReLU6(),
                    nn.AvgPool2d(3, 1, 1),
                    nn.GELU("tanh"),
                    nn.Mish(),
                ),
            )
            self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4), nn.Hardsigmoid())
            self.head = nn.Sequential(nn.BatchNorm1d(4), nn.ELU(), nn.Softplus(), nn.Linear(4, 3), nn.Softmax(1))

        def forward(self, x):
            x = self.stem(x)
            n, c, h, w = x.shape
            x = x * self.excite(x).view(n, c, 1, 1).expand_as(x)
            x = x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, -1, h, w)
            a, b = x.chunk(2, 1)
            x = torch.cat([a.clamp(min=0.1), b - x.amax(1, keepdim=True)], 1)
            return self.head(x.flatten(2).mean(-1))

    volume = nn.Sequential(
        *(nn.Conv3d(1, 2, 3), nn.LeakyReLU(), nn.AvgPool3d(2), nn.Upsample(scale_factor=2, mode="trilinear"))
    )
    signal = nn.Sequential(
        nn.Conv1d(2, 3, 4, padding="same"), nn.Tanh(), nn.MaxPool1d(2), nn.ConvTranspose1d(3, 1, 2, 2)
    )
    torch.manual_seed(0)
    answers = {}
    for name, model, shape in (
        ("unet", UNet(), (3, 13, 18)),
        ("classifier", Classifier(), (1, 21, 24)),
        ("volume", volume, (1, 6, 8, 10)),
        ("signal", signal, (2, 20)),
    ):
        model(3 * torch.randn(4, *shape))  # moves the batch norms' statistics
        x = torch.randn(1, *shape)
        y = model.eval()(x).detach()[0]
        free = {"x": {axis: f"axis{axis}" for axis in (0, *range(2, x.ndim))}}
        files = {
            "script11": {"dynamo": False, "opset_version": 11, "input_names": ["x"], "dynamic_axes": free},
            "dynamo": {"dynamo": True, "external_data": False, "verbose": False},
        }
        for exporter, options in files.items():
            path = folder / f"torch-{name}-{exporter}.onnx"
            torch.onnx.export(model, (x,), path, **options)
            _strip(path)
            answers[f"{path.name} in"] = x[0].movedim(0, -1).numpy()
            answers[f"{path.name} out"] = (y.movedim(0, -1) if y.ndim == x.ndim - 1 else y).numpy()
    np.savez_compressed(folder / "torch.npz", **answers)


def _strip(path):
    """Drop the stack traces, which name this machine's folders."""
    import onnx

    model = onnx.load(path)
    for part in (model.graph, *model.graph.node):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.save(model, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
