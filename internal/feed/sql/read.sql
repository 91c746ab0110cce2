-- Reads a page. Rows that differ only in their values make one change. It has those
-- values only if one of the datasets in $5 needs them, so skipping the others is cheap.
-- The row without datasets says where the page ended, and holds its snapshot and the sequence dropped.
with
{page}
select null::text[], '', '', null::text[], count(*), null::json,
	max(array[xid, id]), {horizon}, {running}, coalesce(pg_sequence_last_value('{schema}.dropped'), 0)
from page
union all
select names, coalesce(source, ''), coalesce(event, case when every_key then 'TRUNCATE' else '' end), changed, count(*),
	case when names && $5::text[] then
		case when source is null then array_to_json(array_agg(to_jsonb(key))) else array_to_json(array_agg(old_values) || array_agg(new_values)) end
	end, null, 0, null, 0
from (select coalesce(datasets, array[dataset]) as names, key is null as every_key, * from page) as rows
group by names, source, event, changed, every_key
