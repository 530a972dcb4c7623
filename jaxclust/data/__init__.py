"""From a user's rows to what a program takes: sources, standardisation, samples and chunks."""
