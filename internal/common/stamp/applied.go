package stamp

// AppliedAttr is the extended attribute in which 'dsfs map --in-place' notes the commands
// that have made a file's content. The mount does not list it. New content that has
// its own does not inherit that of the file it replaces.
const AppliedAttr = "user.dsfs-applied"
