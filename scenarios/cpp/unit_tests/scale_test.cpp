// No mocks: each case gets a fresh emulator, injects what it likes, and must leave no finding.
#include "scale.h"

#include <gtest/gtest.h>

#include "npusim/npusim.h"

class ScaleTest : public testing::Test {
protected:
    void SetUp() override {
        npusimReset();
        ASSERT_EQ(aclInit(nullptr), ACL_SUCCESS);
        ASSERT_EQ(aclrtSetDevice(0), ACL_SUCCESS);
    }

    void TearDown() override { EXPECT_STREQ(npusimFinalFindings(), ""); }

    float values[3] = {1, 2, 3};
};

TEST_F(ScaleTest, Multiplies) {
    EXPECT_EQ(Scale(values, 3, 10), ACL_SUCCESS);
    EXPECT_EQ(values[2], 30);
    EXPECT_EQ(npusimCallCount("aclrtMalloc"), 1u);
}

TEST_F(ScaleTest, TriesAgainAfterATrap) {
    ASSERT_EQ(npusimInjectFault("kind = 'trap', kernel = 'scale'"), ACL_SUCCESS);
    EXPECT_EQ(Scale(values, 3, 10), ACL_SUCCESS);
    EXPECT_EQ(values[2], 30);
    EXPECT_EQ(npusimCallCount("aclrtSynchronizeStream"), 2u);
}

TEST_F(ScaleTest, GivesUpAfterTwoTraps) {
    ASSERT_EQ(npusimInjectFault("kind = 'trap', kernel = 'scale', times = 2"), ACL_SUCCESS);
    EXPECT_EQ(Scale(values, 3, 10), ACL_ERROR_RT_VECTOR_CORE_EXCEPTION);
    EXPECT_EQ(values[2], 3);
}

TEST_F(ScaleTest, ReleasesItsStreamWhenMemoryRunsOut) {
    ASSERT_EQ(npusimInjectFault("kind = 'out_of_memory'"), ACL_SUCCESS);
    EXPECT_EQ(Scale(values, 3, 10), ACL_ERROR_RT_MEMORY_ALLOCATION);
    EXPECT_EQ(npusimCallCount("aclrtDestroyStream"), 1u);
}

// What TearDown would say of code that forgets to free.
TEST_F(ScaleTest, ALeakIsAFinding) {
    void *forgotten = nullptr;
    ASSERT_EQ(aclrtMalloc(&forgotten, 64, ACL_MEM_MALLOC_HUGE_FIRST), ACL_SUCCESS);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "never released", npusimFinalFindings());
}
