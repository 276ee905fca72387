// Package handover holds what a daemon's successor needs: plain records in shared
// memory, which outlives the daemon because its keeper has it open.
//
// A daemon can be killed between any two instructions, so a Commit is all or nothing.
// The successor loads the records of each kind, and rebuilds its own state from them.
//
// The keeper also has every descriptor of the daemon, under the same number. So a
// record can name one by number. The successor closes those that it does not claim.
// Two rules follow: save a record only after its descriptors are open, and delete it
// before they are closed.
//
// A record is CBOR, keyed by the names of its Go fields, or by the numbers in their tags.
// A later release may add a field
// or a kind. To rename or reinterpret one, it must raise Version and still read the old.
//
// The nil Memory keeps nothing. Its mutex is the last in any lock order.
package handover
