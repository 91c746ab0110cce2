redis: ${REDIS_URL}
postgres: ${DATABASE_URL}
listen: ${LISTEN:-127.0.0.1:9464}
datasets:
  sku:
    key: {id: int}
    query: select id, name, price from skus where id = key.id
    keys: select id from skus
    ttl: 30s
    watch: true
    bloom: true
