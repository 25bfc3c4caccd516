"""The passes, alone and in sequence."""
