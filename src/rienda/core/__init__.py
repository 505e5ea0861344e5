"""The nouns and rules that every door shares. No I/O: clocks and stores are passed in."""
