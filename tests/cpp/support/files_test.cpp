#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "../testing.h"
#include "support/atomic_file.h"
#include "support/file_bytes.h"
#include "support/file_copy.h"

namespace kiln::test {
namespace {

std::string textOf(const FileBytes& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

TEST(FileBytes, ReadsFilesOfAnySize) {
  const TemporaryFolder folder;
  EXPECT_EQ(textOf(*FileBytes::read(folder.write("a b é", "hello"))), "hello");
  EXPECT_TRUE(FileBytes::read(folder.write("empty", ""))->bytes().empty());
}

TEST(FileBytes, NamesThePathAndTheCause) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::string withNull = folder.write("file", "") + '\0';
  EXPECT_THAT([&] { FileBytes::read(folder / "absent"); }, fails<InputError>("absent\": No such file"));
  EXPECT_THAT([&] { FileBytes::read(folder.path()); }, fails<InputError>("it is a directory"));
  EXPECT_THAT([&] { FileBytes::read(folder / "pipe"); }, fails<InputError>("not a regular file"));
  EXPECT_THAT([&] { FileBytes::read(withNull); }, fails<InputError>("null character"));
}

TEST(FileCopy, KeepsWhatItFetchedAndMixesNoVersions) {
  const TemporaryFolder folder;
  constexpr size_t kSize = (size_t{5} << 20) + 3;
  for (const uint64_t mostBytesInMemory : {FileCopy::kMostBytesInMemory, uint64_t{0}}) {
    const std::string path = folder.write("file", "start" + std::string(kSize - 8, ' ') + "end");
    FileCopy copy(path, mostBytesInMemory);
    copy.fetch(0, 5);
    copy.fetch(kSize - 3, 3);
    folder.write("file", "other");
    EXPECT_TRUE(copy.contents().text().starts_with("start"));
    EXPECT_TRUE(copy.contents().text().ends_with("end"));
    EXPECT_NO_THROW(copy.fetch(1, 2));
    EXPECT_THAT([&] { copy.fetch(kSize / 2, 1); }, fails<InputError>("it changed while it was being read"));
  }
}

TEST(AtomicFile, ChangesNothingUntilCommitted) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "old");
  const auto old = FileBytes::read(path);
  AtomicFile file(path);
  file.append("ne");
  file.append("w");
  EXPECT_EQ(readFile(path), "old");
  file.commit();
  EXPECT_EQ(readFile(path), "new");
  EXPECT_EQ(textOf(*old), "old");
  EXPECT_EQ(folder.entryCount(), 1);
}

TEST(AtomicFile, LeavesNothingWhenAbandoned) {
  const TemporaryFolder folder;
  AtomicFile(folder / "file").append("text");
  EXPECT_EQ(folder.entryCount(), 0);
}

TEST(AtomicFile, WritesThroughASymbolicLink) {
  const TemporaryFolder folder;
  std::filesystem::create_symlink(folder.write("file", "old"), folder / "link");
  writeFileAtomically(folder / "link", "new");
  EXPECT_EQ(readFile(folder / "file"), "new");
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
}

TEST(AtomicFile, KeepsThePermissionsOfTheOldFile) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "old");
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  writeFileAtomically(path, "new");
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms::owner_read);
}

TEST(AtomicFile, RefusesWhatItCannotReplace) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { writeFileAtomically(folder / "no/file", "x"); }, fails<InputError>("No such file"));
  EXPECT_THAT([&] { writeFileAtomically(folder.path(), "x"); }, fails<InputError>("it is a directory"));
  EXPECT_THAT([&] { writeFileAtomically(folder / "pipe", "x"); }, fails<InputError>("not a regular file"));
  EXPECT_THAT([&] { writeFileAtomically("", "x"); }, fails<InputError>("the path is empty"));
}

TEST(AtomicFile, KeepsTheOldFileWhenAWriteFails) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "old");
  const auto writeBeyondLimit = [&] {
    const rlimit limit{1000, 1000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    const auto write = [&] { writeFileAtomically(path, std::string(2000, 'x')); };
    _exit(testing::Value(write, fails<InputError>("File too large")) ? 0 : 1);
  };
  EXPECT_EXIT(writeBeyondLimit(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(readFile(path), "old");
  EXPECT_EQ(folder.entryCount(), 1);
}

}  // namespace
}  // namespace kiln::test
