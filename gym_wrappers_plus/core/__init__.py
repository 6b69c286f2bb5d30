"""What wrappers share: argument checks, random streams, autoreset handling and a layer's state."""
