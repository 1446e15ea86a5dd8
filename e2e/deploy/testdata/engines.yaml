# Each worker is a stand-in engine with a key, and a sidecar. The test sets the kind.
model:
  id: acme/private@v2
  servedName: 'the "tiny" one'
  tokenSecret: {name: keys, key: hub}
router:
  shutdownDelaySeconds: 0
  extraArgs: [--local-prefill=never]
workers:
  engine:
    image: stand-in/engine:test
    gpus: 2
    extraArgs: [--slowdown=50]
    apiKeySecret: {name: keys}
