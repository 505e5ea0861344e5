"""The name tagger that ships in the package. The scripts in training/ make its files."""
