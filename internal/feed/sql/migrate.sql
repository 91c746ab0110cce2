-- The rows of format 1 read as announced keys, and the triggers of
-- datasets that another program installed go on writing such rows.
{lock_own}
{copy}
for statement in
	select format('alter table %s.new_outbox owner to %s', {schema_text}, relowner::regrole)
	from pg_class where oid = to_regclass({schema_text} || '.outbox')
	union all
	select format('grant %s on %s.new_outbox to %s %s', privilege_type, {schema_text},
		coalesce(nullif(grantee, 0)::regrole::text, 'public'), case when is_grantable then 'with grant option' end)
	from pg_class, aclexplode(relacl) where oid = to_regclass({schema_text} || '.outbox')
loop
	execute statement;
end loop;
drop table {schema}.outbox;
alter table {schema}.new_outbox rename to outbox;
alter table {schema}.datasets set unlogged, drop takeovers,
	add stamp text, add repair text, add filter uuid, add filter_renewed timestamptz;

-- A role that could drain the outbox still can.
for statement in
	select format('grant %s on %s to %s', added, c.oid::regclass, coalesce(nullif(grantee, 0)::regrole::text, 'public'))
	from (values ('outbox', 'DELETE', 'update'), ('datasets', 'UPDATE', 'insert')) as needs(name, granted, added)
	join pg_class c on c.relname = needs.name and c.relnamespace = to_regnamespace({schema_text})
	join aclexplode(c.relacl) as acl on acl.privilege_type = granted
loop
	execute statement;
end loop;
