-- Gives the stamp $8 to each dataset that still has rows on a page, unless its stamp is in $7 or it has only just been claimed.
with
{page},
waiting as (select distinct unnest(coalesce(datasets, array[dataset])) as name from page),
unclaimed as (insert into {schema}.datasets (name, stamp) select name, $8::text from waiting where name not in (select name from {schema}.datasets))
update {schema}.datasets set stamp = $8::text
where name in (select name from waiting) and coalesce(stamp <> all ($7::text[] || $8::text), true) and coalesce(claimed < now() - interval '1 minute', true)
