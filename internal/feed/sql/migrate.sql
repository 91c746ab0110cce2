-- Format 1 becomes format 2 in place. Its rows read as announced keys, and the
-- triggers of datasets that another program installed go on writing such rows.
alter table {schema}.outbox drop constraint outbox_pkey;
alter table {schema}.outbox set unlogged, alter dataset drop not null,
	add datasets text[] collate "C", add source text, add event text, add changed text[], add old_values jsonb, add new_values jsonb,
	add primary key (xid, id);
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
