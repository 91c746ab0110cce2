-- Takes the datasets whose stamps are in $7 off the rows of a page, and deletes a row that no dataset waits for.
-- It returns how many rows the page had, and the last of them. Rows with the same datasets are judged together.
with
{page},
leaving as materialized (select array(select name from {schema}.datasets where stamp = any ($7::text[])) as names),
lists as materialized (
	select listed, places, array(select unnest(listed) except select unnest(names)) as staying
	from (select coalesce(datasets, array[dataset]) as listed, array_agg(place) as places from page group by 1) as alike, leaving
	where listed && names),
deleted as (delete from {schema}.outbox where ctid = any (array(select unnest(places) from lists where staying = '{}'))),
updated as (
	update {schema}.outbox as o set datasets = coalesce((select staying from lists where listed = o.datasets), o.datasets)
	where ctid = any (array(select unnest(places) from lists where staying <> '{}')))
select count(*), max(array[xid, id]) from page
