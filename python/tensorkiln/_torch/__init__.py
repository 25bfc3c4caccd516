"""Imports PyTorch models. Importing a module of this package imports PyTorch.

    nn.Module, TorchScript, files ── export ──┐
                                              ├─ graph ─→ conversions ─→ graph IR
    torch.compile ────────────────── backend ─┘

PyTorch removes mutation and applies the `decompositions`, so a conversion sees one pure ATen operator.
"""
