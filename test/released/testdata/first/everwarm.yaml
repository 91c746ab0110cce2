redis: ${REDIS_URL}
postgres: ${DATABASE_URL}
listen: off
x-long-lived: &long-lived {ttl: 1d, null_ttl: 1d}
datasets:
  sku:
    <<: *long-lived
    key: {id: int}
    query: select id, name, price, added from skus where id = key.id
    watch: [{table: skus, key: [id]}]
    hot: {ids: [4], copies: 3}
  stock:
    <<: *long-lived
    key: {depot: text, sku: int}
    rows: many
    query: select units from stock where depot = key.depot and sku = key.sku
    watch: [{table: stock, key: [depot, sku]}]
  banner:
    <<: *long-lived
    query: select text from banners
    watch: [{table: banners}]
  member:
    <<: *long-lived
    key: {id: int}
    query: select key.id where key.id between 1 and 40000
    keys: select generate_series(1, 40000)
    bloom: {writes_announced: true}
