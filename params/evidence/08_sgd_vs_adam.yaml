# Muon as one more arm of what `laptop` ships.
#   papercore run 08 --profile evidence --reuse-export
# About 1.5 core-hours, if seed 11 is run first and Muon's step sizes added to `chosen`: see docs/findings.md.
base: laptop
profile: evidence
variants: [{optimizer: muon, rates: [0.00032, 0.001, 0.0032, 0.01, 0.032, 0.1]}]
