-- Describes the table whose oid is $1, for ReadTable.
with recursive target as (
  select c.oid, c.relname, c.relkind, k.conkey
  from pg_class c
  left join pg_constraint k on k.conrelid = c.oid and k.contype = 'p'
  where c.oid = $1::bigint
), part as (
  -- Each column of the key with its type, and then with each type below a domain.
  select k.place, a.attnum, a.attname, a.atttypid as type, a.atttypmod as modifier, a.attcollation
  from target t
  cross join unnest(t.conkey) with ordinality as k(attnum, place)
  join pg_attribute a on a.attrelid = t.oid and a.attnum = k.attnum
  union all
  select p.place, p.attnum, p.attname, y.typbasetype, y.typtypmod, p.attcollation
  from part p join pg_type y on y.oid = p.type where y.typtype = 'd'
), typed as (
  select p.*, case
    when p.type in ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) then 'int'
    when format_type(p.type, p.modifier) ~ '^numeric\((\d|1[0-8]),0\)$' then 'int'
    when p.type = 'uuid'::regtype then 'uuid'
    when p.type = 'date'::regtype then 'date'
    when y.typcategory in ('S', 'E') then 'text'
  end as part_type,
  (y.typcategory = 'S' and p.type not in ('text'::regtype, 'varchar'::regtype))
    or exists (select from pg_collation where oid = p.attcollation and not collisdeterministic) as ambiguous
  from part p join pg_type y on y.oid = p.type where y.typtype <> 'd'
)
select t.relname::text, t.oid::regclass::text, t.relkind in ('r', 'p'),
  (select json_agg(json_build_object('Name', attname, 'SQL', quote_ident(attname), 'Category', typcategory) order by attnum)
    from pg_attribute join pg_type y on y.oid = atttypid
    where attrelid = t.oid and attnum > 0 and not attisdropped and has_column_privilege(t.oid, attnum, 'select')),
  (select json_agg(json_build_object(
    'Name', attname, 'SQL', quote_ident(attname), 'Part', coalesce(part_type, 'text'), 'Ambiguous', ambiguous,
    'Cast', case when part_type is null then format_type(type, -1) end) order by place) from typed),
  not exists (select from typed where not has_column_privilege(t.oid, attnum, 'select'))
from target t
