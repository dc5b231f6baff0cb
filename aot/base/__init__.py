"""Plumbing that knows nothing of kernels: digests, the codec, logging, locks and retries."""
