-- Whether the user's search_path finds the relation c by its bare name.
c.oid is not distinct from (select other.oid from pg_class other join pg_namespace n on n.oid = other.relnamespace,
	array_position(current_setting('everwarm.schemas')::name[], nspname) as place
	where other.relname = c.relname and place is not null order by place limit 1)
