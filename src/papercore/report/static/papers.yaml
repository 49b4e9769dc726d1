# What the report says of each paper. Our own scale is that of the main case of `claim`.
- name: Sparse attention
  authors: Ram et al. (2025)
  claims: >-
    that a transformer learns faster when each token attends only to its few best-matching tokens
    (top-k attention), while fixed patterns of the same size do not help.
  claim: topk-learns-faster
  scale: >-
    Eight tasks: length 40 (ListOps 600), 5,000 examples, d 64, depth 5 (ListOps 10), 100 epochs or
    more · 10 seeds
- name: The SGD-Adam gap
  authors: Chen, Kunstner et al. (2021, 2023)
  claims: >-
    that Adam's lead over SGD on text is not due to gradient noise, since it stays when the noise is
    taken away, and that the much simpler sign descent has most of it.
  claim: gap-survives-full-batch
  scale: "All of PTB (930,000 tokens) and four other data sets: Transformer-XL, d 512, depth 6"
- name: Double descent
  authors: Nakkiran et al. (2020)
  claims: that a wider translation model, or more training data, can make the test loss worse.
  claim: width-peak
  scale: "IWSLT'14 de-en: 4,000 and 18,000 training pairs, width 8 to 200, depth 6, 80,000 steps"
