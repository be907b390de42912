"""The backend of `torch.compile(model, backend="uop")`. PyTorch finds it by its entry point."""

__all__: list[str] = []
