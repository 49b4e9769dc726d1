# What the report and the README say of each paper. Its first claim is its main one.
# `laptop` says how that profile's runs compare with the paper's, and `size` does so in short.
# A claim's `ratio` or `difference` puts that kind of effect into words, and its `remark` follows
# the finding of `laptop`. `legend` explains the figures' labels.
- name: Sparse attention
  authors: Ram et al. (2025)
  about: >-
    compare kinds of attention. With full attention, each token (a symbol of the input) looks at
    every token. With top-5 it looks only at the five with the highest scores, which say how well
    two tokens match. With a fixed pattern it always looks at the same five positions, and perhaps
    at a global token that sees all the others.
    The tasks are made up. Even Pairs asks whether the first and the last bit of a sequence differ,
    Missing Duplicates asks for a hidden bit in a repeated string, and Stack Manipulation asks what
    is on top of a stack.
  laptop: We ran these three of the paper's eight tasks at its size, but not ListOps, the main one.
  size: The paper's size
  scale: >-
    Eight tasks: length 40 (ListOps 600), 5,000 examples, d 64, depth 5 (ListOps 10), 100 epochs or
    more · 10 seeds
  claims:
    topk-learns-faster:
      says: A transformer learns faster if each token looks at only its five best matches.
      ratio: Top-5 attention learns {} times as fast as full attention
      remark: >-
        On Missing Duplicates top-5 is about twice as fast. On Stack Manipulation it is no faster by
        our measure, the time to 95% accuracy, and it ends with a lower training loss, which is the
        paper's measure, but a higher loss on new examples.
    fixed-masks-do-not:
      says: Five tokens in a fixed pattern bring no such gain.
      ratio: The best fixed pattern learns {} times as fast as full attention
      remark: It is slower than full attention on every seed.
    topk-smoother:
      says: Under top-5, the loss changes more slowly as the weights move.
      ratio: The loss of full attention is {} times as steep as that of top-5
    bounds-hold:
      says: Trained models meet the condition of the paper's theory, that a certain ratio is below 1.
      ratio: The ratio is {}
      remark: >-
        Our measurements agree with the paper's. Its own ratio is above 1 on Even Pairs too, and
        both are below 1 on Missing Duplicates.
- name: The SGD-Adam gap
  authors: Chen, Kunstner et al. (2021, 2023)
  about: >-
    ask why the optimiser Adam trains transformers so much better than stochastic gradient descent
    (SGD) does. One suspect is noise: a gradient that comes from a small batch of examples is partly
    random. A gradient from the whole training set has no noise. PTB (the Penn Treebank) and
    WikiText-2 are English texts, and MNIST has images of digits. Losses are in nats: at 0.1 nats
    less, a model gives the right word about 10% more probability.
  legend: In the figures, "+m" means with momentum, and "batch full" means without noise.
  laptop: >-
    With small batches we use the 2023 paper's models on all of PTB and MNIST. Our other language
    models are far smaller than theirs.
  size: A small stand-in
  scale: "All of PTB (930,000 tokens) and four other data sets: Transformer-XL, d 512, depth 6"
  claims:
    gap-survives-full-batch:
      says: Adam beats SGD on text, even when the gradient has no noise.
      difference: Without noise, Adam's final loss is {} nats lower than SGD's
      remark: Our runs have 36 updates, and the paper's have 3,200.
    gap-at-small-batch:
      says: Adam also beats SGD on text with small, noisy batches.
      difference: With small batches, Adam's final loss is {} nats lower than SGD's
      size: The 2023 paper's model and data
      remark: The paper's number is from 2021, for a larger model and 100 epochs in place of our 2.
    gap-grows-with-batch:
      says: Adam's lead grows with the batch size.
      size: A narrower model, with fewer words
      difference: From the smallest batch to the largest, Adam's lead changes by {} nats
      remark: >-
        It grows by about 0.1 nats on three seeds. On the other two, SGD was unstable with the
        smallest batch and ended far behind.
    sign-tracks-adam:
      says: Without noise, sign descent, which uses only the gradient's signs, gets most of Adam's lead.
      difference: Sign descent has {} times Adam's lead over SGD
      remark: With batches of 16 to 256 it is behind SGD.
    no-gap-on-images:
      says: On images, SGD keeps up with Adam.
      size: The paper's model and data
      difference: On images, SGD's final loss minus Adam's is {} nats
      remark: >-
        Both losses are too small to show a gap of 0.1 nats, but SGD is ahead on every seed. The
        paper's number is from 2021, for 100 epochs in place of our 4.
    text-noise-heavier:
      says: The gradient's noise has more outliers on text than on images.
      ratio: The noise's kurtosis, which measures outliers, is {} times as high on text
      remark: By the paper's own measure, the tail index, we find little or no difference.
- name: Double descent
  authors: Nakkiran et al. (2020)
  about: >-
    find that a translation model's test loss, on new sentences, rises as it widens, peaks where it
    just fits its training set, and then falls again. IWSLT'14 is a set of German sentences paired
    with their English translations.
  laptop: >-
    We look for the peak on as many pairs as they do, with a shallower model and a tenth of their
    updates. None of our models learns to translate.
  size: A small stand-in
  scale: "IWSLT'14 de-en: 4,000 and 18,000 training pairs, width 8 to 200, depth 6, 80,000 steps"
  claims:
    width-peak:
      says: A translation model gets worse as it widens, and then better again.
      size: A shallower model
      ratio: At a middling width, the test loss is {} times that of the narrowest or the widest model, whichever is worse
      remark: Our peak is much lower than the paper's. With three seeds, the finding is provisional.
    more-data-hurts:
      says: At some widths, more training data makes it worse.
      ratio: More data multiplies the test loss by {}
