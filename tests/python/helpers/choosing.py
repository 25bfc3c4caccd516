class Chooser:
    """A base for the generators of random graphs, which set `random` to a seeded `random.Random`."""

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def between(self, lowest, highest):
        return self.random.randint(lowest, highest)
