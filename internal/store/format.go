package store

// This file describes what is stored. docs/architecture.md says where each store keeps it.
//
// A key is a 16-byte hash of kind, agent, tenant and id, with a UUID in its canonical spelling. A record
// starts with a 16-byte hash of the caller, and its expiry as 8 bytes of Unix milliseconds. The state, the
// replica, the index, the ids and any encrypted content follow, as record.go lays them out. A caller is
// hashed from its scheme, issuer and name, and a record with any spelling of the issuer is that caller's.
//
// Each owner has an index for each agent. An entry is a section, a time and a record's key. Each record has
// one by its expiry, which serves max_tasks and forgetting. A task has two more by the time of its status,
// in the sections for its state in its tenant and in its context, which serve lists. index.go derives the
// entries from the record alone. Records change only by compare-and-swap, together with their entries.
//
// Beside the records of tasks and contexts, there are five kinds for the gateway's own use:
//
//   - "send" says how far a send has got, as the JSON of step/dedupe/claim.go, and has its encrypted reply.
//     Its key includes the message's fingerprint from package view.
//   - "successor" says which random owner stands for a caller that was forgotten.
//   - "inheritance" says that an owner has records of format 1, whose tasks may be in no index.
//   - "search" says how far the agent's list has been searched for those tasks.
//   - "spelling" says who owns a context that a record of format 2 has in an unusual spelling.
//
// The relay has six more. All their content is encrypted, and each has a label that ends with the version
// of its format, such as "hook 1":
//
//   - "hook" is a client's push config, with its caller and its task. Its key is a hash of the callback's secret.
//   - "roster" has the hooks of one task, with the ids that the agent has for them.
//   - "queue" lists a hook's waiting notifications, and has its lease. It is not in its owner's index, but in
//     the agent's schedule, by when it is due.
//   - "notification" is one body, in the client's version.
//   - "task" is the task as the updates have told it, for a client of 0.3.
//   - "held" is what guards hold back of a hook's notifications, as the JSON of hookState in step/guard.
//
// Migrations cannot undo a hash, so they leave each record under its key. A record of format 1 ends after
// the expiry, and in Redis is migrated from a2a:v1:owner:<key>. The keys of formats 1 and 2 have a UUID as
// it is spelled, so ledger/subject.go also looks under the usual spellings. The index of format 2 is in the
// bucket "index" or under a2a:v2:index:<key>. Its entries are the tenant, a zero byte, the task's id and its
// key, and ledger/earlier.go empties it into the current one.

// formatVersion is the format of ownership that this release writes.
const formatVersion = "4"
