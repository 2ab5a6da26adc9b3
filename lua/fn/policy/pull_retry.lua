-- The default `pull_retry` policy: only failures that may pass are tried again.
return require("fn.backoff").exponential { first = "200ms", max = "10s", tries = 5 }
