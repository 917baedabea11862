"""STFT and DFT."""
