"""Where a program runs. The engines know nothing of TF Serving: `select` tells them what they need."""
