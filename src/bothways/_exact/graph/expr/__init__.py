"""A NumPy expression graph, its translation from PyTensor, and proofs about it. It knows no probability."""
