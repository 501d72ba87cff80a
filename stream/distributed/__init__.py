"""One live graph over several workers: the operations across accounts, on torch.distributed."""
