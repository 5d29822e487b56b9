//! The consumer group: being a member of it, and finding its other members.

mod directory;
mod member;

pub use directory::Directory;
pub use member::GroupMember;
