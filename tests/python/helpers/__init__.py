"""What the tests of several folders share. No test file imports another."""
