redis: ${REDIS_URL}
postgres: ${DATABASE_URL}
listen: ${LISTEN:-127.0.0.1:9464}
gateway:
  listen: ${GATEWAY_LISTEN:-127.0.0.1:8480}
  token: ${GATEWAY_TOKEN}
datasets:
  sku:
    key: {id: int}
    query: select id, name, price from skus where id = key.id
    keys: select id from skus
    ttl: 30s
    watch: true
    bloom: true
