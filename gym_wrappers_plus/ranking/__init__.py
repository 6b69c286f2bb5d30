"""What `RankedReward` is built from: the ranking rule, the score buffer, the coin for ties and the warm-up."""
