"""The PyTorch importer and the back end of torch.compile."""
